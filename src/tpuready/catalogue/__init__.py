"""What there is to say about each code, and the messages by which the frameworks announce each fault."""
