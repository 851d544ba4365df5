"""The [web] section of the configuration."""

from screening.settings.values import Port, Section


class WebSettings(Section):
    port: Port = 8080
