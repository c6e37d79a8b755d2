//! Tests of the public interface, in one binary so that they link once.
mod cases;
mod custom_calls;
mod formats;
mod generated;
mod generator;
mod guest;
mod lapack;
mod large_arrays;
mod layers;
mod limits;
mod newest_formats;
mod plans;
mod replicas;
mod shuffles;
mod stack;
mod structured;
mod support;
