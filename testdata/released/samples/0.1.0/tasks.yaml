- id: one-where-is-order-7-5d9e35ed
  input: one where is order 7?
  reference:
    tool_calls:
      - name: lookup
        arguments:
          id: 7
  source_run_id: "00000000000000000000000000000001"
- id: track
  input: Where is order 1001?
  reference:
    tool_calls:
      - name: lookup_order
        arguments:
          order_id: "1001"
- id: ask-for-number
  input: Where is my order?
  reference:
    tool_calls: []
- id: refund
  input: Please refund order 1002, it arrived with a scratch.
  reference:
    ignore_tool_calls: true
    outputs:
      - "189"
    whole_outputs: true
  tags:
    - refunds
- id: refund-half
  input: Refund half of order 1002, the stand is missing.
  tags:
    - refunds
- id: refund-fails
  input: Please refund order 1004, the kettle leaks.
  tags:
    - refunds
- id: still-processing
  input: What is the status of order 1005?
- id: change-address
  input: Please change the delivery address of order 1001.
