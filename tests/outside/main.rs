//! The binary, driven from outside as users drive it. One program with a module for each topic, so it links once.

mod access;
mod aggregates;
mod apply;
mod cluster;
mod compare;
mod corrections;
mod demo;
mod dimensions;
mod durability;
mod examples;
mod explorer;
mod export;
mod feeds;
mod input;
mod loading;
mod memory;
mod monitoring;
mod postgres;
mod property;
mod report_jobs;
mod reports;
mod retention;
mod shop;
mod sources;
mod sql;
mod support;
