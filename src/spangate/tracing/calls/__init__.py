"""Records one decorated call: its arguments, result, outcome and streamed chunks."""
