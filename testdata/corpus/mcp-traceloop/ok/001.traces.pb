
î
!

service.name
order-supportÈ
(
@traceloop/instrumentation-mcp0.27.0‘
f×a×5}èluÄı‰æJÚ‹–×í˜K`"]ë€\šÄ?±*initialize.mcp09@>òG…ôAêLKH…ôJ*
traceloop.workflow.name
order-supportJ$
gen_ai.agent.name
order-supportJF
+traceloop.association.properties.session_id
sess-mcp-traceloop-okJ†
traceloop.entity.inputl
j{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"order-support","version":"1.0.0"}}J
traceloop.entity.output
{"protocolVersion":"2025-11-25","capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"orders","version":"1.0.0"}}z‡
f×a×5}èluÄı‰æJÚ‹ì†ß}‰¥Á"]ë€\šÄ?±*tools/list.mcp09@^€H…ôAÿe›H…ôJ*
traceloop.workflow.name
order-supportJ$
gen_ai.agent.name
order-supportJF
+traceloop.association.properties.session_id
sess-mcp-traceloop-okJœ
traceloop.entity.output€
ı{"tools":[{"name":"lookup_order","description":"Get the status, items and total of one order."},{"name":"search_orders","description":"List the orders placed by a customer."},{"name":"refund_order","description":"Refund an order, in full or in part."}]}z