//! Tests of the public interface, in one binary so that they link once.
mod cases;
mod custom_calls;
mod formats;
mod generated;
mod generator;
mod layers;
mod plans;
mod guest;
mod limits;
mod replicas;
mod stack;
mod support;
