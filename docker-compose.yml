# One process on SQLite:                docker compose up -d
# Replicas and workers on PostgreSQL:   docker compose up -d api worker
# There is no default secret: docs/reference/operations.md says how to make .env.
name: nowlab

x-environment: &environment
  NOWLAB_RETENTION: ${NOWLAB_RETENTION:-}
  NOWLAB_LOG_LEVEL: ${NOWLAB_LOG_LEVEL:-}

x-admin-key: &admin-key
  NOWLAB_ADMIN_KEY: ${NOWLAB_ADMIN_KEY:?set it in .env to a long random text}

# Compose reads every variable whichever services start, so it cannot insist on this password
# without troubling SQLite's users. PostgreSQL itself refuses to start with an empty one.
x-database: &database
  NOWLAB_DATABASE_URL: postgresql://nowlab@postgres/nowlab
  PGPASSWORD: ${POSTGRES_PASSWORD:-}

x-nowlab: &nowlab
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # it rotates

x-site: &site
  <<: *nowlab
  profiles: [site]
  depends_on:
    postgres:
      condition: service_healthy

services:
  nowlab:
    <<: *nowlab
    environment:
      <<: [*environment, *admin-key]
    ports: ["${NOWLAB_BIND:-127.0.0.1}:8000:8000"]
    volumes: ["data:/data"]

  # Each replica is a service with a port of its own, since two would race for those of a range.
  api-2: &api
    <<: *site
    command: [serve, --job-workers, "0"]
    environment:
      <<: [*environment, *admin-key, *database]
    ports: ["${NOWLAB_BIND:-127.0.0.1}:8001:8000"]

  api:
    <<: *api
    ports: ["${NOWLAB_BIND:-127.0.0.1}:8000:8000"]
    depends_on:
      postgres:
        condition: service_healthy
      api-2:
        condition: service_started

  worker:
    <<: *site
    command: [worker]
    environment:
      <<: [*environment, *database]
    healthcheck:
      disable: true # it has no port; alert on nowlab_job_workers
    deploy:
      replicas: 2

  postgres:
    image: postgres:15
    profiles: [site]
    restart: unless-stopped
    environment:
      POSTGRES_USER: nowlab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, nowlab]
      interval: 5s
      retries: 24

volumes:
  data:
  postgres:
