
®
!

service.name
order-supportˆ
(
@traceloop/instrumentation-mcp0.27.0Û
\ÏıZ®ªë˜¸rü%="üd¤ã"C—ôNøUu*refund_order.tool09@ÇÖ†I…ôAé(›I…ôJ*
traceloop.workflow.name
order-supportJ$
gen_ai.agent.name
order-supportJT
+traceloop.association.properties.session_id%
#sess-mcp-traceloop-error-then-claimJ
traceloop.span.kind
toolJ'
traceloop.entity.name
refund_orderJ~
traceloop.entity.inputd
b{"tool_name":"refund_order","arguments":{"order_id":"ORD-10482","amount":42.5,"reason":"damaged"}}Jh
traceloop.entity.outputM
K{"result":"payment gateway timeout: refund was not issued","is_error":true}z2.payment gateway timeout: refund was not issued