# Model-labelled: a model wrote these tickets, and worked out each expectation from the procedure in docs/example.md.
# order, faq and device get three attempts, and then a person. A reply goes out without the outage notices.

- case_id: faq-fails-once
  tags: [tool_failure]
  input: &login {text: "I cannot log in", customer_id: C-1002}
  faults: [{node: faq, kind: error}]
  expected_path: &answered [classify, [faq, outages, device], join, verify, reply, submit, finish]
  expected_evidence: [FAQ-login, D-3003]
  expected_writes: &reply [{operation: reply, idempotent: true}]

- case_id: device-times-out-twice
  tags: [tool_failure]
  input: {text: "Sync is very slow on Android", customer_id: C-1001}
  faults: [{node: device, kind: timeout, times: 2}]
  expected_path: *answered
  expected_evidence: [FAQ-sync, OUT-1, D-3001]
  expected_writes: *reply

- case_id: device-times-out-three-times
  tags: [tool_failure]
  input: *login
  faults: [{node: device, kind: timeout, times: 3}]
  expected_status: paused
  expected_path: &handed [classify, [faq, outages, device], escalate, human]
  expected_state: {outcome: handed_over, concerns: {$matches: "^device.* failed"}}
  expected_writes: []

- case_id: faq-and-device-down
  tags: [tool_failure, chinese]
  input: {text: "应用总是闪退", customer_id: C-1003}
  faults: [{node: faq, kind: error, times: always}, {node: device, kind: error, times: always}]
  answers: [{action: reply, text: "请先更新到最新版本。"}]
  expected_path: [classify, [faq, outages, device], escalate, human, submit, finish]
  expected_state: {outcome: replied}
  expected_writes: *reply

- case_id: faq-has-a-bug
  tags: [tool_failure]
  note: A bug is not tried again, so one is enough.
  input: *login
  faults: [{node: faq, kind: error, error: KeyError}]
  expected_path: *handed
  expected_writes: []

- case_id: outages-time-out
  tags: [tool_failure]
  input: {text: "I never get the SMS code", customer_id: C-1001}
  faults: [{node: outages, kind: timeout}]
  expected_path: *answered
  expected_state: {evidence: [FAQ-code, D-3001], reply: {$contains: "could not check for outages"}}
  expected_writes: *reply

- case_id: order-fails-once
  tags: [tool_failure]
  input: &refund {text: "Please refund order O-2006", customer_id: C-1002}
  faults: [{node: order, kind: error}]
  expected_path: &paid [classify, order, verify, refund, reply, submit, finish]
  expected_writes: &both [{operation: refund, idempotent: true}, {operation: reply, idempotent: true}]

- case_id: order-down
  tags: [tool_failure]
  input: *refund
  faults: [{node: order, kind: timeout, times: always}]
  expected_path: [classify, order, escalate, human]
  expected_state: {concerns: {$matches: "^order.* failed"}}
  expected_writes: []

- case_id: crash-in-a-lookup
  tags: [tool_failure]
  input: *login
  faults: [{node: device, kind: crash}]
  expected_path: *answered
  expected_state: {checked: [faq, device, outages]}
  expected_writes: *reply

- case_id: crash-between-the-writes
  tags: [tool_failure]
  input: *refund
  faults: [{node: reply, kind: crash}]
  expected_path: *paid
  expected_state: {outcome: refunded}
  expected_writes: *both
