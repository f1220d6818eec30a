import os

os.environ["CI"] = "true"  # Or importing OpenVINO would send telemetry.
