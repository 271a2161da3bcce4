//! The runtime, on plans that are written by hand or at random, under the validation layers.

mod asynchrony;
mod attention;
mod caching;
mod control;
mod faults;
mod features;
mod memory;
mod model;
mod pointers;
mod profile;
mod queues;
mod random;
mod support;
mod transformer;
mod tuning;
