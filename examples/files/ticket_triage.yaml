# yaml-language-server: $schema=../../nodes/files/graph.schema.json
name: ticket_triage
version: 1
description: >
  Read a support ticket. If it is about more than 10,000 or is urgent, a manager says whether support may answer it.

start: mask
nodes:
  mask:
    type: filter
    fields: [text]

  classify:
    type: task
    prompt: Classify this support ticket. The amount is the money that it is about, or 0.
    reads: [text]
    output_fields:
      category: [billing, technical, account, other]
      urgency: [low, medium, high]
      amount: number
    retry: {max_attempts: 3}

  risk:
    type: decision
    condition: amount > 10000 or urgency == 'high'
    true_next: manager
    false_next: reply

  manager:
    type: human
    question: May support answer this ticket? If not, it is escalated.
    assignee: support_manager
    answer_type: boolean
    timeout_seconds: 86400
    default: false
    next: {condition: manager, true_next: reply, false_next: escalate}

  reply:
    type: task
    prompt: Write a short, polite reply to the customer. Promise nothing that the ticket doesn't show to be due.
    reads: [text, category]
    output_fields: {answer: string}

  escalate:
    type: task
    prompt: Sum this ticket up in two sentences, for the team that takes it over.
    reads: [text, category, urgency, amount]
    output_fields: {summary: string}

end: [reply, escalate]
