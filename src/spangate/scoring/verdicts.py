# TEMP: this file goes when the judge has moved.
from spangate.rules import CardFinding
from spangate.scoring.card import Card
from spangate.scoring.success import decide_success as decide_success

decide_passed = Card.decide_passed
find_first_deviation = Card.find_first_deviation
finding_sort_key = CardFinding.sort_key
