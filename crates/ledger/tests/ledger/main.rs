//! The ledger, driven through its requests alone.

mod budget;
mod explanations;
mod filters;
mod journal;
mod leases;
mod limits;
mod lockstep;
mod malformed;
mod model;
mod partitions;
mod pipeline;
mod resuming;
mod samplers;
mod statistics;
mod steps;
mod support;
mod values;
mod weights;
