# TEMP: import these from results.breakdowns.
from spangate.results.breakdowns import FaultRow as FaultRow
from spangate.results.breakdowns import count_faults as count_faults
