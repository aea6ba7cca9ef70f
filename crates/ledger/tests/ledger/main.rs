//! The ledger, driven through its requests alone.

mod explanations;
mod filters;
mod leases;
mod malformed;
mod model;
mod pipeline;
mod samplers;
mod statistics;
mod support;
mod weights;
