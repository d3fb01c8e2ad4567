"""Runs the model proxy for the trials on one machine, and collects what it saw of each.

Only `--proxy` imports this module.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.errors import InputError
from spangate.proxy.faults import ProxyFaults
from spangate.proxy.joining import join_spans
from spangate.proxy.recordings import RecordingKey, load_recording_key
from spangate.proxy.replay import ExactReplay
from spangate.proxy.server import ModelProxy
from spangate.proxy.session import ProxySession
from spangate.proxy.steps import StepRecorder
from spangate.proxy.upstreams import URL_VARIABLES, fill_missing_keys, hide_keys
from spangate.redaction import Redactor, get_default_redactor
from spangate.redaction.detectors.environment import read_environment_secrets
from spangate.rules.execution.unread_reply import UnreadReply
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.trial_sharing import TrialSharing
from spangate.runner.protocol import (
    AgentSettings,
    CostLedger,
    ExitReport,
    Pairing,
    ProxyAccess,
    TrialFolder,
    TrialJob,
    exempt_loopback,
)
from spangate.runner.trial_trace import TrialTrace
from spangate.store.journal_format import JournalReader
from spangate.stored_names import MODEL_CALLS_UNKNOWN, PATH_UNKNOWN, PROXY_DIALECT
from spangate.suite import Suite
from spangate.tracing.output.store_writer import cut_for_store
from spangate.trajectory import WORK_KINDS, Span

# While another thread redacts or grades, a model call waits this long for the GIL, several times.
MAX_SWITCH_INTERVAL_S: Final = 0.0002

_BYPASS_REMEDY: Final = (
    "An agent that sets its own base URL bypasses the proxy: have its client read "
    "OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL"
)


_ASSIGNED_NAME: Final = re.compile(r"""(?m)^[ \t]*(?:export +)?(\w+) *= *["']?\w""")


@dataclass(frozen=True)
class ProxySetup:
    """What a machine needs from the runner's in order to start a proxy."""

    key: RecordingKey = field(repr=False)
    urls: dict[str, str] = field(repr=False)  # the upstreams that the runner's variables name

    @classmethod
    def read(cls, plan: RunPlan) -> ProxySetup:
        """Return the setup that this process's environment gives."""
        if not plan.replay_model:
            _refuse_unexported_urls()
        needs_key = plan.record or plan.replay_model
        key = load_recording_key() if needs_key else RecordingKey(os.urandom(32).hex())
        return cls(key, {name: os.environ[name] for name in URL_VARIABLES if name in os.environ})

    def start(self, plan: RunPlan, scratch: Path) -> TrialProxy:
        """Start a proxy on this machine."""
        return TrialProxy(self, plan, scratch)


class TrialProxy:
    """One proxy, with a session for each trial. Several threads may call `serve` at once."""

    def __init__(self, setup: ProxySetup, plan: RunPlan, scratch: Path) -> None:
        self._key, self._plan, self._scratch = setup.key, plan, scratch
        self.unix_socket = scratch / "proxy" if plan.sandbox else None
        self._proxy = ModelProxy(
            {**os.environ, **setup.urls}, unix_socket=self.unix_socket, adds_keys=plan.sandbox
        )
        self._switch_interval_s = sys.getswitchinterval()
        sys.setswitchinterval(min(self._switch_interval_s, MAX_SWITCH_INTERVAL_S))

    def adapt_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the environment for all of a trial's processes, with placeholders for keys."""
        if self._plan.replay_model:
            environment = fill_missing_keys(environment)
        return hide_keys(environment) if self._plan.sandbox else dict(environment)

    def share(self) -> dict[str, str]:
        """Return the variables with which a fork server is to import an agent."""
        replies = ExactReplay([], "") if self._plan.replay_model else None
        steps = StepRecorder(Suite(), "", "", enforces=False)
        urls = self._proxy.share(ProxySession(steps, self._key, replies=replies))
        return urls | exempt_loopback(os.environ)

    def pair(self, job: TrialJob, folder: TrialFolder) -> TrialSharing:
        """Return what a trial takes from another, or keeps for one."""
        return TrialSharing(job.pairing, self._key, str(folder.root))

    @contextmanager
    def serve(
        self, job: TrialJob, folder: TrialFolder, sharing: TrialSharing
    ) -> Iterator[ProxiedTrial]:
        """Serve one trial while its agent runs, and add to its job how to get there."""
        trial = ProxiedTrial(self._build_session(job, folder), sharing)
        if job.pairing and job.pairing.recording:  # only the proxy knows which calls are paid for
            job = replace(job, cost_cap=None)
        with self._proxy.open(trial.session, trial.read_settings) as address:
            access = ProxyAccess(
                environment=address.environment | exempt_loopback(os.environ),
                port=self._proxy.port,
                settings_path=address.settings_path,
                source=address.source,
                unix_socket=str(self.unix_socket) if self.unix_socket else None,
            )
            folder.write_job(replace(job.hide_from_agent(), proxy=access))
            yield trial

    def close(self) -> None:
        """Stop the proxy."""
        self._proxy.close()
        sys.setswitchinterval(self._switch_interval_s)

    def _build_session(self, job: TrialJob, folder: TrialFolder) -> ProxySession:
        root, cap = str(folder.root), job.cost_cap
        steps = StepRecorder(
            job.suite, job.run_id, str(folder.workspace), enforces=job.enforce, priced=bool(cap)
        )
        session = ProxySession(steps, self._key, root, stop_trial=folder.request_stop)
        if job.fault or job.case.faults:
            wrapped = partial(
                _list_wrapped_tools, JournalReader(folder.spans, skip_damage=True), set()
            )
            session.faults = ProxyFaults(
                job.suite, job.fault, job.seed, wrapped if job.agent else frozenset
            )
        if self._plan.replay_model:
            files = (self._scratch / name for name in job.model_recordings)
            recordings = (self._key.decrypt(file.read_bytes(), str(file)) for file in files)
            session.replies = ExactReplay(recordings, root)
        else:
            session.records = self._plan.record
        if cap:
            session.can_afford = partial(_can_afford, CostLedger(cap.ledger), job, cap.dollars)
        return session


class ProxiedTrial:
    """One trial's session, and what the runner takes from it once the agent has ended."""

    def __init__(self, session: ProxySession, sharing: TrialSharing) -> None:
        self.session, self._sharing, self._is_stored = session, sharing, session.records
        session.sharing, session.kept = sharing.replies, sharing.kept
        session.records |= sharing.is_baseline
        self.notes: list[str] = []  # what went unchecked
        self._settings = AgentSettings()

    def read_settings(self, posted: bytes) -> None:
        """Take what the trial's process says about itself."""
        self._settings = msgspec.msgpack.decode(posted, type=AgentSettings)
        self.session.steps.asks_approval = self._settings.asks_approval

    def explain_stop(self) -> ExitReport | None:
        """Return the report that counts in place of the agent's, if the proxy has stopped it."""
        session = self.session
        if session.replay_error:
            return ExitReport(error=session.replay_error, replay_failed=True)
        if session.hit_cost_cap:
            return ExitReport(hit_cost_cap=True)
        return ExitReport() if session.has_stopped_trial else None

    def add_to(self, trace: TrialTrace) -> None:
        """Add the proxy's steps to the agent's, and note what went unchecked."""
        settings = replace(self._settings, asks_approval=False)
        trace.redactor = _build_redactor(settings)
        proxied = trace.redactor.spans(self.session.steps.spans)
        proxied = [cut_for_store(span, settings.tier) for span in proxied]
        spans = trace.join_agent_spans(partial(join_spans, proxied=proxied))
        own = [span for span in spans if span.dialect != PROXY_DIALECT and span.kind in WORK_KINDS]
        unread = [span for span in spans if span.guard_code == UnreadReply.code]
        self.notes = notes = list(dict.fromkeys(span.guard_message or "" for span in unread))
        has_model_calls = any(span.kind == "model" for span in spans)
        if not has_model_calls:
            trace.record_unknown(MODEL_CALLS_UNKNOWN)
            notes.append(f"no model call reached the proxy. {_BYPASS_REMEDY}")
        elif all(s.guard_code != UnreadReply.code for s in proxied) and any(
            map(_is_hosted_call, own)
        ):
            notes.append(f"a model call did not pass through the proxy. {_BYPASS_REMEDY}")
        is_withheld = any(span.error_code == "BLOCKED" for span in unread)
        has_own_calls = any(span.kind == "tool" for span in own)
        if is_withheld or ((unread or not has_model_calls) and not has_own_calls):
            trace.record_unknown(PATH_UNKNOWN)
        if self._sharing.is_taking:
            has_proxied_calls = any(span.kind == "model" for span in proxied)
            saw_all_calls = has_proxied_calls and not any(map(_is_hosted_call, own))
            trace.record_sharing(self._sharing.build_report(saw_all_calls=saw_all_calls))

    def encrypt_recording(self) -> tuple[bytes | None, Pairing | None]:
        """Return the trial's replies as a file, if they may be kept, and for the candidate's."""
        is_stored = self._is_stored and self._settings.tier == "full"
        is_offered = self._sharing.is_baseline
        if not ((is_stored or is_offered) and (recording := self.session.build_recording())):
            return None, None
        content = self.session.key.encrypt(replace(recording, user_turns=self._sharing.turns))
        is_fixed = any(r.sharing and r.sharing.needs_same_folder for r in recording.replies)
        offer = Pairing(recording=content, folder=Path(recording.folder).name if is_fixed else None)
        return content if is_stored else None, offer if is_offered else None


@lru_cache(maxsize=8)
def _build_redactor(settings: AgentSettings) -> Redactor:
    """Return a redactor that removes what this process would, and what the agent's would."""
    default = get_default_redactor()
    patterns, exempt = dict(settings.patterns), settings.exempt
    is_known = patterns.items() <= default.patterns.items() and exempt <= default.exempt
    if is_known and settings.secrets <= read_environment_secrets():
        return default
    return Redactor(
        patterns=default.patterns | patterns,
        exempt=default.exempt | exempt,
        secrets=settings.secrets,
    )


def _is_hosted_call(span: Span) -> bool:
    """Return whether an agent's span is of a real model, and not of a function that stands in."""
    return span.kind == "model" and bool(span.dialect != NATIVE_DIALECT or span.input_tokens)


def _list_wrapped_tools(journal: JournalReader, names: set[str]) -> set[str]:
    spans = journal.read_spans()
    names.update(s.name for s in spans if s.kind == "tool" and s.dialect == NATIVE_DIALECT)
    return names


def _can_afford(ledger: CostLedger, job: TrialJob, cap: float, spent: float) -> bool:
    if spent:
        ledger.record(job.root_id, spent)
    return ledger.read_total() <= cap


def _refuse_unexported_urls() -> None:
    """Refuse a gateway that only a `.env` file names, or its key would go to the provider.

    The file's URL is not used, as a pull request could then send the key anywhere.
    """
    for file in (folder / ".env" for folder in (Path.cwd(), *Path.cwd().parents)):
        with suppress(OSError):
            for name in _ASSIGNED_NAME.findall(file.read_text("utf-8-sig", "replace")):
                if name in URL_VARIABLES and not os.environ.get(name, "").strip():
                    problem = f"{name} is set here but not exported, so the proxy would not use it"
                    raise InputError(problem, file=file, remedy="Export it, or add --no-proxy")
            return  # loaders read only the nearest
