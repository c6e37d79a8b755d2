//! Tests of the public interface, in one binary so that they link once.
mod custom_calls;
mod replicas;
mod stack;
