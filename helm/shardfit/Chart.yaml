apiVersion: v2
name: shardfit
description: Trains, backtests or tunes a shardfit job on several workers, once or on a schedule
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0" # For backoffLimitPerIndex.
