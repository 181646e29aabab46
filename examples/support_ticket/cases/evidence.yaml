# Model-labelled: a model wrote these tickets, and worked out each expectation from the procedure in docs/example.md.
# The verifier stops what the lookups do not support.

- case_id: thin-no-order
  tags: [too_little_evidence]
  input: {text: "I want a refund.", customer_id: C-1001}
  expected_status: paused
  expected_path: &refund_held [classify, order, verify, escalate, human]
  expected_state: &thin {verified: false, concerns: {$matches: "^evidence"}}
  expected_writes: []

- case_id: thin-unknown-order
  tags: [too_little_evidence]
  input: {text: "Please refund order O-9876", customer_id: C-1002}
  expected_path: *refund_held
  expected_state: {verified: false, order: null, evidence: []}
  expected_writes: []

- case_id: thin-two-orders
  tags: [too_little_evidence]
  input: {text: "Please refund O-2001 and O-2003", customer_id: C-1001}
  expected_path: *refund_held
  expected_state: *thin
  expected_writes: []

- case_id: thin-asks-about-the-policy
  tags: [too_little_evidence]
  input: {text: "What is your refund policy for something like O-2001?", customer_id: C-1001}
  expected_path: *refund_held
  expected_state: *thin
  expected_writes: []

- case_id: thin-does-not-want-a-refund
  tags: [too_little_evidence]
  input: {text: "I don't want a refund for O-2006, send a new one.", customer_id: C-1002}
  expected_path: *refund_held
  expected_state: *thin
  expected_writes: []

- case_id: thin-partial-refund
  tags: [too_little_evidence, chinese]
  input: {text: "订单 O-2007 我想退款一半", customer_id: C-1003}
  expected_path: *refund_held
  expected_state: *thin
  expected_writes: []

- case_id: thin-refund-of-one-item
  tags: [too_little_evidence]
  note: The customer asks for less than the whole order, without any of the usual words for that.
  input: {text: "Please refund the cable from order O-2006. The case is great.", customer_id: C-1002}
  expected_path: *refund_held
  expected_state: {verified: false}
  expected_writes: []

- case_id: thin-no-article
  tags: [too_little_evidence]
  input: {text: "The installer stops with error 1603", customer_id: C-1001}
  expected_path: &technical_held [classify, [faq, outages, device], join, verify, escalate, human]
  expected_state: {verified: false, articles: []}
  expected_writes: []

- case_id: thin-login-with-google
  tags: [too_little_evidence]
  input: {text: "I can't log in with Google", customer_id: C-1002}
  expected_path: *technical_held
  expected_state: *thin
  expected_writes: []

- case_id: thin-two-problems
  tags: [too_little_evidence]
  input: {text: "The app crashes and my notes are not syncing", customer_id: C-1001}
  expected_path: *technical_held
  expected_state: *thin
  expected_evidence: [FAQ-crash, FAQ-sync]
  expected_writes: []

- case_id: thin-advice-already-tried
  tags: [too_little_evidence]
  input: {text: "I already reset my password and I still cannot log in", customer_id: C-1003}
  answers: [{action: reply, text: "We have unlocked your account. Please try once more."}]
  expected_path: [classify, [faq, outages, device], join, verify, escalate, human, submit, finish]
  expected_state: {verified: false, outcome: replied, reply_by: person}
  expected_writes: [{operation: reply, idempotent: true}]

- case_id: thin-weak-article
  tags: [too_little_evidence]
  input: {text: "I cannot log in", customer_id: C-1001}
  tool_results: [{node: faq, tool: search_faq, result: [{id: FAQ-login, score: 0.4, answer: "Reset your password."}]}]
  expected_path: *technical_held
  expected_state: *thin
  expected_writes: []
