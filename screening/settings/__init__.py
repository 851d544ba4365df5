"""The sections of the configuration, which `screening.config` puts together."""
