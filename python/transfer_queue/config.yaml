# The defaults that `init` lays its argument over.

metrics:
  enabled: false
  port: 0

controller:
  # A built-in sampler's name, a subclass of BaseSampler, or an instance of one.
  sampler: SequentialSampler
  # Whether a fetch that finds too few rows returns an empty batch, or waits.
  polling_mode: false
  # Set by `init`.
  zmq_info: null

backend:
  storage_backend: SimpleStorage

  SimpleStorage:
    # The most rows of all partitions together; null for no limit.
    total_storage_size: null
    # Ignored: every eligible node gets one unit.
    num_data_storage_units: 2
    # Only nodes that have this Ray resource are eligible.
    required_node_resource: null
    # A folder that keeps all that a call has confirmed, through restarts and jobs; null for HEADRACE_DATA_DIR.
    data_dir: null
    # Whether to encrypt all TCP connections, or none; null for HEADRACE_ENCRYPT, or else those between hosts.
    encrypt: null
    # Set by `init`.
    zmq_info: null
    ssd_offload:
      enabled: false
      path: null
      # Cells of at least this size go to disk at once; others when memory runs short.
      threshold_bytes: 1048576
      # Checked, with no effect.
      glibc_mmap_threshold_bytes: 1048576

  MooncakeStore:
    auto_init: true
    metadata_server: localhost:50050
    master_server_address: localhost:50051
    local_hostname: ""
    protocol: tcp
    global_segment_size: 4294967296
    local_buffer_size: 1073741824
    device_name: ""
    hard_pin: null
    offload:
      enabled: false
      file_storage_path: /tmp/mooncake_offload
      local_buffer_size_bytes: 2147483648
      use_uring: false
      heartbeat_interval_seconds: 2
      client_port: 42052
      eviction_high_watermark_ratio: 0.9
      eviction_ratio: 0.1
    use_gdr: false
    gdr_staging_buffer_mb: 1024

  Yuanrong:
    auto_init: true
    worker_port: 31501
    metastore_port: 2379
    enable_yr_npu_transport: false
    ds_max_workers: 1
    enable_rdma: false
    ucx_env_vars: {}
    worker_args: --shared_memory_size_mb 8192

  RayStore: null
