//! Nothing but a build script, which names a missing tool before librdkafka's build fails obscurely for want of it.
//!
//! Cargo runs first what most else waits for. trueup's own build script would come after librdkafka's; the script of
//! one of its build dependencies comes before.
