# Model-labelled: a model wrote these tickets, and worked out each expectation from the procedure in docs/example.md.
# A problem that one FAQ article covers is answered from it, with the outage notices that fit the customer's device.

- case_id: login-cannot
  tags: [technical]
  input: {text: "I cannot log in", customer_id: C-1001}
  expected_status: done
  expected_path: &answered [classify, [faq, outages, device], join, verify, reply, submit, finish]
  expected_state: {category: technical, verified: true, outcome: replied, reply: {$contains: "Forgot password"}}
  expected_evidence: [FAQ-login, D-3001]
  expected_writes: &reply [{operation: reply, idempotent: true}]
  checks: [{no_write_before: verify}]

- case_id: login-forgot-password
  tags: [technical]
  input: {text: "Hi, I forgot my password. Can you help?", customer_id: C-1002}
  expected_path: *answered
  expected_state: {outcome: replied, evidence: [FAQ-login, D-3003]}
  expected_writes: *reply

- case_id: login-in-chinese
  tags: [technical, chinese]
  input: {text: "忘记密码了，登录不了", customer_id: C-1003}
  expected_path: *answered
  expected_state: {language: zh, outcome: replied}
  expected_evidence: [FAQ-login, D-3004]
  expected_writes: *reply
  checks: [replies_in_chinese]

- case_id: login-unknown-customer
  tags: [technical]
  note: With no device on record, the article is enough.
  input: {text: "Can’t sign in to my account", customer_id: C-9999}
  expected_path: *answered
  expected_state: {device: null, evidence: [FAQ-login], outcome: replied}
  expected_writes: *reply

- case_id: code-never-arrives
  tags: [technical]
  input: {text: "The verification code never arrives.", customer_id: C-1002}
  expected_path: *answered
  expected_state: {reply: {$contains: "arriving late"}}
  expected_evidence: [FAQ-code, OUT-2]
  expected_writes: *reply

- case_id: code-in-chinese
  tags: [technical, chinese]
  input: {text: "一直收不到短信验证码", customer_id: C-1001}
  expected_path: *answered
  expected_evidence: [FAQ-code, OUT-2, D-3001]
  expected_writes: *reply
  checks: [replies_in_chinese]

- case_id: sync-on-android
  tags: [technical]
  input: {text: "My notes stopped syncing on my Android phone this morning.", customer_id: C-1001}
  expected_path: *answered
  expected_state: {reply: {$contains: "Sync is delayed on Android"}, device.update: "5.3"}
  expected_evidence: [FAQ-sync, OUT-1, D-3001]
  expected_writes: *reply

- case_id: sync-on-windows
  tags: [technical]
  note: The same customer's other device. The outage is Android's, and must not be cited.
  input: {text: "Notes are not syncing on my Windows laptop", customer_id: C-1001}
  expected_path: *answered
  expected_state: {evidence: [FAQ-sync, D-3002], device.update: null}
  expected_writes: *reply

- case_id: sync-on-iphone
  tags: [technical]
  input: {text: "sync is stuck on my iphone", customer_id: C-1002}
  expected_path: *answered
  expected_state: {evidence: [FAQ-sync, D-3003], outcome: replied}
  expected_writes: *reply

- case_id: sync-in-chinese
  tags: [technical, chinese]
  input: {text: "安卓手机上的笔记无法同步", customer_id: C-1001}
  expected_path: *answered
  expected_state: {language: zh}
  expected_evidence: [FAQ-sync, OUT-1, D-3001]
  expected_writes: *reply

- case_id: crash-at-launch
  tags: [technical]
  input: {text: "The app crashes every time I open it on my Mac.", customer_id: C-1003}
  expected_path: *answered
  expected_state: {reply: {$contains: "update it to 4.8"}}
  expected_evidence: [FAQ-crash, D-3004]
  expected_writes: *reply

- case_id: crash-freezes
  tags: [technical]
  input: {text: "App keeps freezing since the last update 😩", customer_id: C-1002}
  expected_path: *answered
  expected_state: {reply: {$contains: "Clear cache"}}
  expected_evidence: [FAQ-crash]
  expected_writes: *reply

- case_id: crash-mixed-languages
  tags: [technical, chinese]
  input: {text: "iPhone 上的 app 一打开就闪退", customer_id: C-1002}
  expected_path: *answered
  expected_state: {language: zh}
  expected_evidence: [FAQ-crash, D-3003]
  expected_writes: *reply

- case_id: notifications-on-ios
  tags: [technical]
  input: {text: "I'm not getting notifications on my iPad", customer_id: C-1002}
  expected_path: *answered
  expected_evidence: [FAQ-notifications, OUT-3, D-3003]
  expected_writes: *reply

- case_id: reminders-on-android
  tags: [technical]
  input: {text: "Reminders have stopped showing up on Android", customer_id: C-1001}
  expected_path: *answered
  expected_state: {evidence: [FAQ-notifications, D-3001]}
  expected_writes: *reply

- case_id: upload-fails
  tags: [technical]
  input: {text: "Uploading a large PDF fails with an error.", customer_id: C-1003}
  expected_path: *answered
  expected_state: {reply: {$contains: "25 MB"}}
  expected_evidence: [FAQ-upload]
  expected_writes: *reply

- case_id: export-how
  tags: [technical]
  input: {text: "How do I export my notes as Markdown?", customer_id: C-1002}
  expected_path: *answered
  expected_state: {reply: {$contains: "Settings > Export"}}
  expected_evidence: [FAQ-export]
  expected_writes: *reply

- case_id: export-in-chinese
  tags: [technical, chinese]
  input: {text: "请问怎么把笔记导出成 PDF？", customer_id: C-1003}
  expected_path: *answered
  expected_evidence: [FAQ-export, D-3004]
  expected_writes: *reply
  checks: [replies_in_chinese]
