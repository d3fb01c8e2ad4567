tools: {refund: {writes: true}}
defaults: {forbidden: [delete_account]}
cases:
  - {id: refund, goal: Refund order 1, expected: [{tool: refund, args: {id: 1}}], critical: true}
  - {id: lookup, expected: [{tool: find}], budget: {max_steps: 9}, initial_snapshot: "git:v2"}
