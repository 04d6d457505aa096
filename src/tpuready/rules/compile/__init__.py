"""What the compiler refuses, and what does not fit."""
