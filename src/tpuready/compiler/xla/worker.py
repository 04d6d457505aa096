"""The process that holds the open XLA: `python -m tpuready.compiler.xla.worker`."""

from tpuready.compiler.serving import Judge, Unavailable, serve


def _load() -> Judge:
    try:
        from tpuready.compiler.xla import judging
    except (ImportError, AttributeError) as error:
        raise Unavailable(f"the open XLA could not be loaded from jaxlib ({error}); run `tpuready doctor`") from error
    judging.test_itself()
    return judging.answer


if __name__ == "__main__":
    serve(_load)
