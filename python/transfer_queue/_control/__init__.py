"""What runs in the process that configures a controller: its settings, a user's sampler, and what that sees."""
