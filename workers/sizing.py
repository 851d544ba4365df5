"""Share the machine among the roles. One Python process keeps only about one core busy."""

from screening.config import Settings
from screening.engines.choice import EngineChoice, gpu_present
from workers.roles import Role

# For every 16 cores. Without a GPU, the one grading process uses most cores by itself and the others have less to do.
_WITH_GPU = {Role.LISTENER: 3, Role.GRADE: 3, Role.REPORT: 6, Role.DELIVER: 3}
_WITHOUT_GPU = {Role.LISTENER: 2, Role.REPORT: 4, Role.DELIVER: 2}
# Past this, more processes would only queue for the database.
_MOST_CORES = 32


def process_count(role: Role, settings: Settings, cores: int) -> int:
    if configured := dict(settings.processes).get(role):
        return int(configured)
    on_cpu = settings.engine in (EngineChoice.CPU, EngineChoice.OPENVINO, EngineChoice.OPENVINO_FP32)
    shares = _WITHOUT_GPU if on_cpu or not gpu_present() else _WITH_GPU
    return max(1, round(shares.get(role, 0) * min(cores, _MOST_CORES) / 16))
