"""The life of a step, which is the same in every framework. A framework's adapter supplies a `StepCall`."""
