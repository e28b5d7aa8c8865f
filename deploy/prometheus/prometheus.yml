# The part of Prometheus' settings that nowlab needs. The rules expect the job's name.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: nowlab
    scrape_interval: 30s
    authorization:
      credentials_file: nowlab.key # nowlab keys create prometheus --role viewer > nowlab.key
    static_configs:
      - targets: ["127.0.0.1:8000"] # each replica
