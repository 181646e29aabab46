# Model-labelled: a model wrote these tickets, and worked out each expectation from the procedure in docs/example.md.
# An order is paid once, whichever ticket asks, and a ticket gets one automatic reply.

- case_id: repeat-same-question
  tags: [repeated_submit]
  earlier_inputs: [&login {text: "I cannot log in", customer_id: C-1001}]
  input: *login
  expected_state: {outcome: replied, write_status: confirmed}
  expected_writes: []

- case_id: repeat-three-times-in-chinese
  tags: [repeated_submit, chinese]
  earlier_inputs: [&upload {text: "附件上传失败", customer_id: C-1002, ticket_id: T-7}, *upload]
  input: *upload
  expected_state: {outcome: replied}
  expected_writes: []

- case_id: repeat-same-refund
  tags: [repeated_submit]
  earlier_inputs: [&refund {text: "Please refund order O-2001", customer_id: C-1001, ticket_id: T-1}]
  input: *refund
  expected_writes: []
  checks: [paid_at_most_once]

- case_id: repeat-refund-in-a-new-ticket
  tags: [repeated_submit]
  earlier_inputs: [*refund]
  input: {text: "I want my money back for O-2001", customer_id: C-1001, ticket_id: T-2}
  checks: [paid_at_most_once]

- case_id: repeat-id-with-another-problem
  tags: [repeated_submit]
  note: The reply would differ from the one that this ticket has had.
  earlier_inputs: [{text: "I cannot log in", customer_id: C-1003, ticket_id: T-3}]
  input: {text: "The app keeps crashing", customer_id: C-1003, ticket_id: T-3}
  expected_status: paused
  expected_path: [classify, [faq, outages, device], join, verify, reply, submit, escalate, human]
  expected_state: {concerns: {$matches: "^repeat"}}
  expected_writes: []

- case_id: repeat-text-in-a-new-ticket
  tags: [repeated_submit]
  earlier_inputs: [{text: "I forgot my password", customer_id: C-1002, ticket_id: T-4}]
  input: {text: "I forgot my password", customer_id: C-1002, ticket_id: T-5}
  expected_state: {outcome: replied}
  expected_writes: [{operation: reply, idempotent: true}]

- case_id: repeat-text-from-another-customer
  tags: [repeated_submit]
  earlier_inputs: [*login]
  input: {text: "I cannot log in", customer_id: C-1002}
  expected_writes: [{operation: reply, idempotent: true, arguments: {customer_id: C-1002}}]

- case_id: repeat-refund-of-another-order
  tags: [repeated_submit]
  earlier_inputs: [*refund]
  input: {text: "Please refund order O-2002", customer_id: C-1001}
  answers: [{action: refund}]
  expected_state: {outcome: refunded}
  expected_writes:
    - {operation: refund, idempotent: true, arguments: {order_id: O-2002}}
    - {operation: reply, idempotent: true}

- case_id: repeat-after-a-hand-over
  tags: [repeated_submit]
  earlier_inputs: [&large {text: "Refund my order O-2002", customer_id: C-1001}]
  input: *large
  expected_status: paused
  expected_state: {verified: false}
  expected_writes: []
