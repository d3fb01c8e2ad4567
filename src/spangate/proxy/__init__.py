"""The model proxy of `run --proxy`: traces, guards, faults and replays an agent's model calls.

    agent -> `server` -> its trial's `session` -> `upstreams`, or a reply from `recordings`

`session` is the place to start. It has `replies` read each reply, `steps` make and check the spans,
and `faults` inject what the trial asks for. `apis` knows what differs between the four APIs.
When the trial has ended, `joining` puts the proxy's spans together with the agent's own.
"""
