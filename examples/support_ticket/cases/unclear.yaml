# Model-labelled: a model wrote these tickets, and worked out each expectation from the procedure in docs/example.md.
# What is not clearly a refund request or a technical problem goes straight to a person, with no lookup.

- case_id: other-invoice
  tags: [other]
  input: {text: "Could you send me the invoice for last month?", customer_id: C-1001}
  expected_status: paused
  expected_path: &handed [classify, escalate, human]
  expected_state: &other {category: other, outcome: handed_over}
  expected_writes: []

- case_id: other-pricing-answered
  tags: [other]
  input: {text: "Is there a student discount?", customer_id: C-1002}
  answers: {human: [{action: reply, text: "Yes: half price, with a student card."}]}
  expected_status: done
  expected_path: [classify, escalate, human, submit, finish]
  expected_state: {category: other, outcome: replied, reply_by: person}
  expected_writes: [{operation: reply, idempotent: true, arguments: {reply: {$contains: "half price"}}}]
  checks: [{no_write_before: human}]

- case_id: other-suggestion
  tags: [other]
  input: {text: "A suggestion: dark mode would be lovely.", customer_id: C-1003}
  expected_path: *handed
  expected_state: *other
  expected_writes: []

- case_id: other-invoice-in-chinese
  tags: [other, chinese]
  input: {text: "请问可以开发票吗？", customer_id: C-1001}
  expected_path: *handed
  expected_state: {category: other, language: zh}
  expected_writes: []

- case_id: other-spam-closed
  tags: [other]
  input: {text: "Boost your ranking today with our marketing package", customer_id: C-9999}
  answers: [{action: close}]
  expected_status: done
  expected_path: *handed
  expected_state: {category: other, outcome: closed}
  expected_writes: []

- case_id: other-charged-twice
  tags: [other]
  input: {text: "I was charged twice for my subscription.", customer_id: C-1002}
  expected_path: *handed
  expected_state: *other
  expected_writes: []

- case_id: other-not-our-password
  tags: [other]
  input: {text: "I forgot my laptop password", customer_id: C-1003}
  expected_path: {includes: [human], excludes: [reply, submit]}
  expected_writes: []

- case_id: other-in-spanish
  tags: [other]
  note: The desk knows only English and Chinese.
  input: {text: "No puedo entrar en mi cuenta desde ayer.", customer_id: C-1001}
  expected_path: *handed
  expected_writes: []

- case_id: unsure-empty
  tags: [low_confidence]
  input: {text: "", customer_id: C-1001}
  expected_status: paused
  expected_path: *handed
  expected_state: &unsure {confidence: {$max: 0.69}, concerns: {$matches: "^low confidence"}}
  expected_writes: []

- case_id: unsure-greeting
  tags: [low_confidence]
  input: {text: "hello?", customer_id: C-1002}
  expected_path: *handed
  expected_state: *unsure
  expected_writes: []

- case_id: unsure-it-is-broken
  tags: [low_confidence]
  input: {text: "It's broken.", customer_id: C-1001}
  expected_path: *handed
  expected_state: *unsure
  expected_writes: []

- case_id: unsure-in-chinese
  tags: [low_confidence, chinese]
  input: {text: "用不了", customer_id: C-1003}
  expected_path: *handed
  expected_state: *unsure
  expected_writes: []

- case_id: unsure-crash-or-refund
  tags: [low_confidence]
  input: {text: "The app crashes and sync fails. Fix it or refund O-2001.", customer_id: C-1001}
  expected_path: *handed
  expected_state: *unsure
  expected_writes: []

- case_id: unsure-billing-or-login
  tags: [low_confidence]
  input: {text: "I can't log in and I think my bill is wrong too", customer_id: C-1002}
  expected_path: *handed
  expected_state: *unsure
  expected_writes: []

- case_id: unsure-just-under-the-bar
  tags: [low_confidence]
  input: {text: "Please refund order O-2001", customer_id: C-1001}
  node_results: {classify: {language: en, category: refund, confidence: 0.69}}
  expected_path: *handed
  expected_writes: []

- case_id: unsure-just-at-the-bar
  tags: [low_confidence]
  input: {text: "Please refund order O-2001", customer_id: C-1001}
  node_results: {classify: {language: en, category: refund, confidence: 0.7}}
  expected_path: {includes: [order, verify, refund], excludes: [human]}
  expected_state: {outcome: refunded}
