from pathlib import Path

import pluggy


@pluggy.HookimplMarker("ferrule")
def ferrule_plugin_library():
    return Path(__file__).with_name("ferrule_frozen.so"), {"memory_mb": 512}
