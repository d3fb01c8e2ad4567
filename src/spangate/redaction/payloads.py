from spangate.redaction.serialization import serialize_payload as serialize_payload  # TEMP
