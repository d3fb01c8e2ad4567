cases: cases.csv
defaults:
  initial_snapshot: snapshot
  acceptance: [final_state]
checks:
  final_state: {python: "database:final_state"}
scores:
  grounded: {builtin: groundedness}
judge: {model: judge}
prices:  # made up, in dollars for a million tokens
  large: {input: 5, output: 20}
  medium: {input: 1, output: 4}
  small: {input: 0.2, output: 0.8}
  judge: {input: 1, output: 4}
