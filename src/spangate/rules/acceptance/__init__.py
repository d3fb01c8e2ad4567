"""Rules about unfinished work that was taken for done."""
