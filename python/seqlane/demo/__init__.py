"""`python -m seqlane.demo`: a sidecar that answers any prompt with generated text."""

__all__: list[str] = []
