global:
  scrape_interval: 15s

scrape_configs:
  - job_name: tensord
    # compose.yaml gives this name to every server and to HAProxy.
    dns_sd_configs:
      - names: [monitored]
        type: A
        port: 9464
        refresh_interval: 15s
