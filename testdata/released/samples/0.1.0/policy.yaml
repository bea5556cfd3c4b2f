# Drafted from 1 run. Guesses are comments: remove the # from those that are right,
# then see what would change with `backstep policy try FILE`.
agents:

  order-support:  # 1 run
    budgets:
      model_calls: 6  # the most seen is 3
      tool_calls: 4  # the most seen is 2
      tokens: 2800  # the most seen is 1386
      time: 10s  # the most seen is 225ms
    tools:
      - name: escalate  # 0 calls in 0 runs
        description: Hand the case to a person on the support team.
        parameters:
          additionalProperties: false
          properties:
            summary: {type: string}
          required: [summary]
          type: object
      - name: lookup_order  # 1 call in 1 run
        # read_only: true  # its name starts with "lookup"
        description: "Get an order's item, total and status."
        parameters:
          additionalProperties: false
          properties:
            order_id: {pattern: "^[0-9]+$", type: string}
          required: [order_id]
          type: object
      - name: refund_order  # 1 call in 1 run
        # needs_approval: true  # approval was asked for 1 time, in 1 call
        description: "Refund an amount, in dollars, of a delivered order."
        parameters:
          additionalProperties: false
          properties:
            amount: {exclusiveMinimum: 0, type: number}
            order_id: {pattern: "^[0-9]+$", type: string}
            reason: {type: string}
          required: [order_id, amount, reason]
          type: object
      - name: search_help  # 0 calls in 0 runs
        # read_only: true  # its name starts with "search"
        description: "Search the shop's help articles."
        parameters:
          additionalProperties: false
          properties:
            query: {type: string}
          required: [query]
          type: object
