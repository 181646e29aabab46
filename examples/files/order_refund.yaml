# yaml-language-server: $schema=../../nodes/files/graph.schema.json
name: order_refund
version: 1
description: >
  Refund a delivered order of up to 200 within 30 days. A person reviews any other refund, and one whose payment is in
  doubt. The functions are in shop.py.

state:
  customer_id: {type: string, reducer: once}
  message: {type: string, reducer: once}
inputs: [customer_id, message]

start: intent
nodes:
  intent:
    type: task
    prompt: Say what the customer wants, and the id of the order if the message gives one.
    reads: [message]
    output_fields:
      intent: [refund, other]
      order_id: string | null
    next:
      condition: intent == 'refund' and exists(order_id)
      true_next: order_lookup
      false_next: answer

  order_lookup:
    type: tool
    function: find_order
    arguments: [customer_id, order_id]
    output: order
    timeout: 5
    retry: {max_attempts: 3}
    next: {condition: exists(order), true_next: eligibility, false_next: answer}

  eligibility:
    type: decision
    condition: order.status == 'delivered' and order.days_ago <= 30 and order.amount <= 200
    true_next: refund
    false_next: manual_review

  manual_review:
    type: human
    question: {value: "{'refund': order, 'because': message}"}
    assignee: refunds
    answer_type: boolean
    timeout_seconds: 172800
    default: false
    next: {condition: manual_review, true_next: refund, false_next: answer}

  refund:
    type: write
    submit: send_refund
    lookup: find_refund
    key: {value: "'refund-' + order.id"}
    arguments:
      order_id: {value: order.id}
      amount: {value: order.amount}
    timeout: 10
    next: answer
    otherwise: payment_review

  payment_review:
    type: human
    question: The refund was not confirmed. Settle it with the payment service, and say what happened.
    assignee: payments
    answer_type: string
    next: answer

  answer:
    type: task
    prompt: >
      Answer the customer in a few sentences. Say that the money was refunded only if write_status is confirmed or
      payment_review says so. If no order was found, ask for its id.
    reads: [message, order, manual_review, write_status, payment_review]
    output_fields: {answer: string}

end: [answer]
