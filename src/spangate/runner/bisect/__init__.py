"""`spangate bisect`: re-runs a failed trial to find the reply with which it was lost."""
