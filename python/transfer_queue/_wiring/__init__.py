"""How a client finds its servers: the configuration, their addresses, and hand-wired units."""
