version: v2
lint:
  use:
    - STANDARD
  except:
    # Get and Create return the resource itself, as the REST contract asks.
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
