"""torch's ops. `ops/` defines them, `inference` types them, `rules` simplifies them, and `delegate` runs the rest."""
