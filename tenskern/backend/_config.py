"""Where pickles that release 0.1 wrote look for the settings."""

from tenskern._arrays import Config, config_context, get_config, set_config

__all__ = ["Config", "config_context", "get_config", "set_config"]
