# The dashboard, behind the token in the Secret bovwdist-dashboard.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bovwdist-dashboard
spec:
  selector:
    matchLabels: { app: bovwdist-dashboard }
  template:
    metadata:
      labels: { app: bovwdist-dashboard }
    spec:
      serviceAccountName: bovwdist
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: dashboard
          image: bovwdist
          args: [dashboard, "s3://my-bucket/store", --host, 0.0.0.0]
          env:
            - name: BOVWDIST_DASHBOARD_TOKEN
              valueFrom:
                secretKeyRef: { name: bovwdist-dashboard, key: token }
          envFrom:
            - secretRef: { name: bovwdist-storage, optional: true }
          ports:
            - containerPort: 8780
          readinessProbe:
            tcpSocket: { port: 8780 }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: bovwdist-dashboard
spec:
  selector: { app: bovwdist-dashboard }
  ports:
    - port: 8780
