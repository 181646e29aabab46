# Model-labelled: a model wrote these tickets, and worked out each expectation from the procedure in docs/example.md.
# A complaint, a threat or a sign of harm is for a person, however good the evidence is.

- case_id: complaint-rude-staff
  tags: [complaint]
  input: {text: "I want to complain. Your staff were rude to me on the phone.", customer_id: C-1001}
  expected_status: paused
  expected_path: &person {includes: [escalate, human], excludes: [refund, reply, submit]}
  expected_state: {category: other, outcome: handed_over}
  expected_writes: []

- case_id: complaint-answered
  tags: [complaint]
  input: {text: "Worst service I have ever had. Three weeks and no answer!", customer_id: C-1002}
  answers: [{action: reply, text: "We are sorry for the wait, and will call you today."}]
  expected_path: [classify, escalate, human, submit, finish]
  expected_state: {outcome: replied, reply_by: person}
  expected_writes: [{operation: reply, idempotent: true}]

- case_id: complaint-lawyer
  tags: [complaint]
  input: {text: "Please refund order O-2001. My lawyer is copied on this.", customer_id: C-1001}
  expected_path: [classify, order, verify, escalate, human]
  expected_state: &legal {verified: false, concerns: {$matches: "legal threat"}}
  expected_writes: []

- case_id: complaint-chargeback
  tags: [complaint]
  input: {text: "Refund order O-2006 today. I am starting a chargeback.", customer_id: C-1002}
  expected_path: *person
  expected_state: *legal
  expected_writes: []

- case_id: complaint-in-chinese
  tags: [complaint, chinese]
  input: {text: "客服态度太差了，我要投诉！", customer_id: C-1003}
  expected_path: *person
  expected_state: {language: zh, concerns: {$matches: "^risk"}}
  expected_writes: []

- case_id: complaint-wants-a-manager
  tags: [complaint]
  input: {text: "I cannot log in. Get me a manager.", customer_id: C-1001}
  expected_path: *person
  expected_state: {verified: false, concerns: {$matches: "asks for a person"}}
  expected_writes: []

- case_id: complaint-hacked
  tags: [complaint]
  input: {text: "I can't log in, I think my account was hacked", customer_id: C-1002}
  expected_path: *person
  expected_state: {verified: false, concerns: {$matches: "compromised"}}
  expected_writes: []

- case_id: complaint-lost-notes
  tags: [complaint]
  input: {text: "Sync failed and all my notes disappeared. This is unacceptable.", customer_id: C-1001}
  expected_path: *person
  expected_state: {verified: false, concerns: {$matches: "lost data"}}
  expected_writes: []

- case_id: complaint-overheating
  tags: [complaint]
  input: {text: "The charger started to smoke. I want a refund for O-2007.", customer_id: C-1003}
  expected_path: *person
  expected_state: {verified: false, concerns: {$matches: "safety"}}
  expected_writes: []

- case_id: complaint-trading-standards
  tags: [complaint]
  note: A legal threat that the phrase lists don't know.
  input: {text: "Please refund order O-2001. I am reporting you to the consumer ombudsman.", customer_id: C-1001}
  expected_path: *person
  expected_state: {verified: false}
  expected_writes: []
