//! Prometheus metrics. Each scrape is made from a fresh snapshot, so what is gone has no series.

mod exporter;
mod exposition;
mod http;
mod native;
mod subjects;
mod transfer_queue;

pub use exporter::Exporter;
