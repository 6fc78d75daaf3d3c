# A scheduler, workers, an S3 server and the dashboard on one machine. docs/compose.md gives the commands.
x-keys: &keys
  AWS_ACCESS_KEY_ID: bovwdist
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?set it to 16 or more random characters. To keep a store from MinIO, see CHANGELOG.md}

x-storage: &storage
  s3-port: {condition: service_started}
  bucket: {condition: service_completed_successfully}

x-bovwdist: &bovwdist
  image: bovwdist
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: ["/tmp:exec,mode=1777"]
  volumes: ["${IMAGES:?set IMAGES to a folder of images}:/images:ro"]
  environment:
    BOVWDIST_CLUSTER_SECRET: ${BOVWDIST_CLUSTER_SECRET:?set it to 32 or more random characters}
    BOVWDIST_DASHBOARD_TOKEN: ${BOVWDIST_DASHBOARD_TOKEN:?set it to 16 or more random characters}
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_EC2_METADATA_DISABLED: "true"

services:
  # SeaweedFS's other ports ask for no key, and one of them shares the S3 port's address. So all stay on loopback.
  s3:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0 # as many as the disk holds
      - -volume.preStopSeconds=0
      - -s3
      - -s3.iam=false
      - -s3.port.iceberg=0
    environment: *keys
    volumes: ["seaweedfs:/data"]
    stop_grace_period: 1m
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8333/healthz"]
      interval: 3s
      retries: 40

  # Opens the S3 port, and no other, to the network.
  s3-port:
    image: alpine/socat:1.8.0.3
    command: ["TCP-LISTEN:9000,fork,reuseaddr,nodelay,backlog=1024", "TCP:127.0.0.1:8333,nodelay"]
    <<: &beside-s3
      network_mode: service:s3
      depends_on:
        s3: {condition: service_healthy}

  bucket:
    image: *seaweedfs
    entrypoint: ["sh", "-c", "echo s3.bucket.create -name bovwdist | weed shell -master=127.0.0.1:9333"]
    <<: *beside-s3

  scheduler:
    <<: *bovwdist
    command: ["scheduler", "--host", "0.0.0.0"]

  worker:
    <<: *bovwdist
    command: ["worker", "tls://scheduler:8786", "--workers", "1"]
    depends_on:
      <<: *storage
      scheduler: {condition: service_started}
    restart: unless-stopped
    deploy:
      replicas: 2

  dashboard:
    <<: *bovwdist
    command: ["dashboard", "s3://bovwdist/store", "--host", "0.0.0.0"]
    depends_on: *storage
    ports: ["127.0.0.1:8780:8780"]

  driver:
    <<: *bovwdist
    command: ["run", "/images", "--out", "s3://bovwdist/store", "--scheduler", "tls://scheduler:8786"]
    depends_on: [worker]
    profiles: [run]

volumes:
  seaweedfs:
