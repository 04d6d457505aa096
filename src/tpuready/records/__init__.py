"""The plain records that the layers hand each other. This package imports nothing else of tpuready."""
