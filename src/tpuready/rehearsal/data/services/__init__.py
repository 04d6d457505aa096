"""Stand-ins for what needs a login or the network: notebook services, hubs, trackers and shell commands."""
