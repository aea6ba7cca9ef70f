use tracing_subscriber::filter::LevelFilter;

/// Has the servers in this process write their warnings to stderr, and if `is_verbose` their other news.
pub fn log_to_stderr(is_verbose: bool) {
    // Whoever sets the periodic log's interval wants to see it.
    let is_verbose = is_verbose || std::env::var_os("TQ_PERF_LOG_FLUSH_INTERVAL").is_some_and(|it| !it.is_empty());
    let level = if is_verbose { LevelFilter::INFO } else { LevelFilter::WARN };
    _ = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .log_internal_errors(false)
        .try_init();
}
