"""One check from start to end: set up, rehearse, scan and conclude."""

import importlib.util
from pathlib import Path

from tpuready.checking import scanning
from tpuready.checking.listener import Listener as Listener
from tpuready.checking.options import Options
from tpuready.checking.supervisor import Supervisor
from tpuready.compiler import cache, choice
from tpuready.compiler.service import Compiler
from tpuready.guard import Policy
from tpuready.program import Program, siblings
from tpuready.records import tpus
from tpuready.records.findings import Report
from tpuready.records.gaps import GapCode
from tpuready.rehearsal.job import Job
from tpuready.rules import packages
from tpuready.rules.conclusion import conclude
from tpuready.scan.pytorch import is_pytorch


def check_program(program: Program, options: Options, listener: Listener | None = None) -> Report:
    """Rehearse a program, compile its steps and return the report, in which no finding is marked as fixable."""
    listener, tpu = listener or Listener(), tpus.find(options.tpu)
    backend = choice.choose(options.compiler, options.libtpu)
    job = Job(
        program=program,
        tpu=tpu,
        arguments=options.arguments,
        shapes=options.shapes,
        legacy_keras=options.legacy_keras,
        allow_network=options.allow_network,
        maps=tuple((source, str(folder)) for source, folder in options.mapped.items()),
        stablehlo=backend.accepts.stablehlo,
    )
    folders = {source: folder for source, folder in options.mapped.items() if "://" not in source}
    policy = Policy(Path.cwd(), Path(program.path).absolute(), options.allow_network, folders)
    stored = cache.Cache(cache.default_folder(), backend.identity) if options.cache else None
    programs = [program, *siblings(program)]
    with Compiler(backend, stored) as compiler:
        supervisor = Supervisor(job, options, compiler, listener)
        if options.legacy_keras and importlib.util.find_spec("tf_keras") is None:
            reason = f"--legacy-keras needs Keras 2, and {packages.advice('tf_keras')}"
            supervisor.stop(GapCode.MISSING_PACKAGE, reason)
        elif not is_pytorch(programs):  # the report says that such a program is not rehearsed
            supervisor.rehearse(policy)
        evidence = supervisor.evidence(backend.blind_spot)
    return conclude(evidence, scanning.scanned(evidence, programs, options.legacy_keras), backend.name)
